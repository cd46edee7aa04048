"""The public functions, and the one pipeline behind them. Nothing here prints."""
