"""The pure core: no I/O and no clock. Times are seconds since the epoch, passed in."""
