"""The usual names of kinds of event: their steps in a funnel, and which are negative.

They come from GA4, Segment, Shopify, Retailrocket, OTTO, REES46, Taobao, Metarank and Gorse, among
others. The functions take a name's key, as `kinds.key_of` gives it.
"""

import re

UNKNOWN, VIEW = 0, 1
FUNNEL = [
    "view views viewed view_item view_items item_view item_viewed view_product viewed_product"
    " product_view product_viewed view_content view_item_list product_list_viewed page_view"
    " page_views page_viewed pv ipv click clicks clicked item_click product_click product_clicked"
    " detail detail_view detail_page_view product_detail select_item impression impressions browse"
    " visit read",
    "like likes liked favourite favourites favourited favorite favorites favorited fav wish"
    " wishlist wishlisted add_to_wishlist added_to_wishlist product_added_to_wishlist"
    " add_to_favorite add_to_favorites add_to_favourite add_to_favourites bookmark bookmarked"
    " collect star starred save saved thumbs_up upvote",
    "cart carts carted add_to_cart add_cart cart_add add2cart atc added_to_cart product_added"
    " product_added_to_cart item_added_to_cart shopping_cart basket add_to_basket added_to_basket"
    " add_to_bag added_to_bag",
    "checkout checkouts begin_checkout start_checkout started_checkout checkout_start"
    " checkout_started initiate_checkout add_payment_info add_shipping_info payment_info_entered"
    " payment_info_submitted",
    "purchase purchases purchased purchase_complete purchase_completed product_purchased"
    " item_purchased ecommerce_purchase in_app_purchase buy buys bought order orders ordered"
    " order_completed completed_order order_placed place_order placed_order ordered_product"
    " checkout_completed transaction transactions sale sales sold paid pay payment alipay"
    " conversion",
]
PURCHASE = len(FUNNEL)
RATED = "rate rated rating ratings review reviewed product_reviewed vote voted"
"""Kinds whose value is a rating even where it is 0."""
NEGATIVE = (
    "low_rating return returns returned return_item return_product return_order purchase_return"
    " return_requested refund refunds refunded cancel cancels cancelled canceled cancellation"
    " remove removed removal remove_from_cart removed_from_cart product_removed"
    " product_removed_from_cart dislike dislikes disliked thumbs_down thumb_down downvote downvoted"
    " hide hidden dismiss dismissed not_interested chargeback"
)
NEGATIVE_PATTERN = re.compile(
    r"remov(e|al)|refund|dislike|^cancel|cancel(l?ed|l?ation)?$|returned$"
    r"|^(order|item|product)returns?$|^delete.*(cart|basket|bag|wish|fav)|(cart|basket)delete"
    r"|^un(like|fav|star|save|bookmark|wish|follow|subscribe|collect|cart)"
)
"""Matches the many ways to name an undoing, but not `returning_visit` or `unlock`."""
REMOVAL_PATTERN = re.compile(
    r"remov(e|al)|delete|^un(like|fav|star|save|bookmark|wish|collect|cart)"
)

_WORDS = " ".join([*FUNNEL, RATED, NEGATIVE]).split()
_SPELLINGS = {word.replace("_", ""): word for word in _WORDS}
_DEPTHS = {word: step for step, words in enumerate(FUNNEL, VIEW) for word in words.split()}


def spelling(key: str) -> str | None:
    """Returns the usual spelling of a known kind, such as `add_to_cart`, or None."""
    return _SPELLINGS.get(key)


def depth(key: str) -> int:
    """Returns the kind's step in the funnel, or UNKNOWN."""
    return _DEPTHS.get(_SPELLINGS.get(key, ""), UNKNOWN)


def is_negative(key: str) -> bool:
    """Says whether the kind is a return, a removal, a dislike or the like."""
    return _SPELLINGS.get(key) in NEGATIVE.split() or bool(NEGATIVE_PATTERN.search(key))


def is_removal(key: str) -> bool:
    """Says whether a negative kind only takes an item out of a cart or a list."""
    return bool(REMOVAL_PATTERN.search(key))


def is_rated(key: str) -> bool:
    """Says whether the kind is the giving of a rating."""
    return _SPELLINGS.get(key) in RATED.split()


def is_known(key: str) -> bool:
    """Says whether the key is a usual name for a kind."""
    return key in _SPELLINGS or is_negative(key)
