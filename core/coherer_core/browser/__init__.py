"""What every page shares: the colours, the charts, the map, and the libraries behind them."""
