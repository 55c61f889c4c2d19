"""Logs of analytics events, such as Google Analytics 4's export, where not every item in a row was clicked."""

import pyarrow as pa

from narm_dist.data.logs.table import Column, Table

# Events whose items were put in front of the visitor, who need not have touched any. Exact, as each tool spells them.
ONLY_SHOWN = (
    *("view_item_list", "view_search_results", "view_promotion", "select_promotion", "view_cart"),
    *("begin_checkout", "add_shipping_info", "add_payment_info"),
    *("Product List Viewed", "Product List Filtered", "Promotion Viewed", "Cart Viewed"),
    *("impression", "Impression", "IMPRESSION", "impressions", "product_impression", "item_impression"),
)


def ga4_visitor(table: Table) -> Column | None:
    """GA4's `user_id` is empty until a visitor logs in. This one names the browser."""
    return table.column_named("user_pseudo_id")


def ga4_session(table: Table) -> Column | None:
    """The parameter `ga_session_id`, if the events have it."""
    keys, values = table.column_named("event_params.key"), table.column_named("event_params.value.int_value")
    if not (keys and values and "ga_session_id" in table.sample(keys)):
        return None
    return Column(
        "ga_session_id", f"{values.sql}[list_position({keys.sql}, 'ga_session_id')]::VARCHAR", pa.string()
    )


def rows_are_events(table: Table, item: Column, time: Column | None, event: Column | None) -> bool:
    """Whether a row's list holds the items of one event, and not the clicks of a session."""
    if not (item.listed and time and event) or time.listed or event.listed:
        return False
    # `type` or `action` may as well describe a whole session.
    is_event_name = event.likelihood("event") > 2
    return ga4_visitor(table) is not None or (is_event_name and bool(item.field))
