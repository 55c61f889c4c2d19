"""A made-up shop. Visitors shop for one hobby, favour one brand, and tend to fill their kit in order.

The next click therefore depends on the last one (the product) and on the whole session (the brand).
"""

import random
from datetime import datetime, timedelta

KITS = (
    "tent sleeping-bag mat stove lantern backpack",
    "camera lens tripod flash memory-card camera-bag",
    "kettle teapot mug tea strainer tray",
    "bicycle helmet lock pump bike-light pannier",
    "guitar strings tuner capo amplifier stand",
    "easel canvas paints brushes palette varnish",
    "spade rake seeds gloves hose wheelbarrow",
    "laptop mouse keyboard monitor dock sleeve",
)
BRANDS = ("alder", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine", "rowan", "yew")


def shop_log(sessions: int = 12_000, seed: int = 0) -> str:
    """CSV text with one row for each click."""
    chance, lines = random.Random(seed), ["session_id,item_id,time"]
    brand_weights = [1 / rank for rank in range(2, len(BRANDS) + 2)]
    for session in range(sessions):
        kit, (brand,) = chance.choice(KITS).split(), chance.choices(BRANDS, brand_weights)
        place, time = chance.choice([0, 0, 1, 2]), datetime(2026, 1, 1) + timedelta(seconds=200 * session)
        for _ in range(2 + int(chance.expovariate(1 / 3))):
            shown = brand if chance.random() < 0.75 else chance.choice(BRANDS)
            lines.append(f"{session},{shown}-{kit[place]},{time.isoformat()}")
            place = (place + 1) % len(kit) if chance.random() < 0.7 else chance.randrange(len(kit))
            time += timedelta(seconds=chance.randint(5, 90))
    return "\n".join(lines) + "\n"
