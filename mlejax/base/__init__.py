"""What every layer shares: options, declarations, the record of a fit, limits, labels and pytrees."""
