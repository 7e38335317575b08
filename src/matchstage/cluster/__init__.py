"""Work on a Ray cluster. Ray is imported only once `connect` is called."""

from matchstage.cluster.connection import connect as connect
from matchstage.cluster.fitting import fit as fit
from matchstage.cluster.scoring import candidates as candidates
from matchstage.cluster.scoring import recommend as recommend
