"""What one `bide serve -A` costs, with every part on."""
