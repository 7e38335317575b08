"""The usual names of kinds of event: their steps in a funnel, and which are negative."""

UNKNOWN, VIEW = 0, 1
FUNNEL = [
    "view views viewed view_item view_product product_view product_viewed page_view pv click clicks"
    " clicked detail select_item impression",
    "like liked favourite favorite fav wishlist add_to_wishlist bookmark collect",
    "cart carts add_to_cart add_cart added_to_cart product_added basket add_to_basket add_to_bag",
    "checkout begin_checkout checkout_started",
    "purchase purchases purchased buy bought order orders ordered order_completed transaction sale",
]
NEGATIVE = (
    "low_rating return returns returned refund refunded cancel cancelled canceled cancellation"
    " remove remove_from_cart removed_from_cart product_removed dislike disliked thumbs_down hide"
    " not_interested"
)
_SPELLINGS = {word.replace("_", ""): word for word in " ".join([*FUNNEL, NEGATIVE]).split()}
_DEPTHS = {word: step for step, words in enumerate(FUNNEL, VIEW) for word in words.split()}


def spelling(key: str) -> str | None:
    return _SPELLINGS.get(key)


def depth(key: str) -> int:
    """Returns the kind's step in the funnel, or UNKNOWN."""
    return _DEPTHS.get(_SPELLINGS.get(key, ""), UNKNOWN)


def is_negative(key: str) -> bool:
    return _SPELLINGS.get(key) in NEGATIVE.split()
