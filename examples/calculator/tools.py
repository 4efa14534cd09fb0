"""A tool of your own, beside the shipped calculator. The model is shown its name, types and docstring."""

_PRICES = {"anvil": 4817, "bellows": 1293, "chisel": 379, "forge": 86311, "tongs": 947}


def price(item: str) -> int:
    """Look up what one item costs, in cents."""
    if item not in _PRICES:
        raise ValueError(f"the shop has only {', '.join(_PRICES)}")  # the model reads this, and may try again
    return _PRICES[item]
