"""The web console: its pages, the API behind them, and traffic to try them with."""
