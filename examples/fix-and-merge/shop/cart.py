def total(items):
    """Gives the price of a cart, in cents. Each item is a price and a quantity."""
    return sum(price for price, quantity in items)
