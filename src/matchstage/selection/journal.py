"""Keeps a search's trials on disk, so that it can go on after an interruption."""

import json
import os
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from matchstage.errors import InputError
from matchstage.evaluation.holdout import Holdout
from matchstage.models.base import Model
from matchstage.models.content import Content
from matchstage.recommender.catalog import Catalog
from matchstage.storage import parts


def fingerprint(model: Model, holdout: Holdout, seed: int, catalog: Catalog) -> str:
    """Names a study, so that trials count only for the same data, split, settings and seed."""
    about = model.name, model.model_dump_json(), sorted(model.model_fields_set), seed
    data = [holdout.train.digest(), holdout.kept.digest()]
    if isinstance(model, Content):
        data.append(parts.digest_of(parts.to_tree(catalog)))
    return json.dumps([*about, *data])


def open_study(journal: str | os.PathLike[str] | None, name: str) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        if journal is not None and Path(journal).exists():
            # A killed run may leave half a line, which the next record would be joined to.
            whole = Path(journal).read_bytes().rpartition(b"\n")
            if whole[1] and whole[2] and "op_code" in json.loads(whole[0].partition(b"\n")[0]):
                os.truncate(journal, len(whole[0]) + 1)
            elif whole[2]:
                raise ValueError("it is not a journal")
        return optuna.create_study(
            storage=None if journal is None else JournalStorage(JournalFileBackend(str(journal))),
            study_name=name,
            direction="maximize",
            load_if_exists=True,
        )
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise InputError(f"Cannot read the trials in {journal}. Move it away.") from error


def finished(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    return study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
