"""What bide needs of a cluster: its permissions, their check at start, and its manifests."""
