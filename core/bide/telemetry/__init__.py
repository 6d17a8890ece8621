"""What a server tells its operators: metrics, health and logs."""
