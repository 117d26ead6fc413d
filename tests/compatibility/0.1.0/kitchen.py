from hookbench.engine.tools.python import tool


@tool
def celsius(fahrenheit: float) -> float:
    """Convert a temperature to Celsius.

    Args:
        fahrenheit: The temperature in degrees Fahrenheit.
    """
    return round((fahrenheit - 32) / 1.8, 1)
