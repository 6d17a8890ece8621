"""`bide demo`: each failure twice, without and with bide, side by side on a sandbox cluster."""
