"""The GPU half, which runs against a deadline and times with the device's events."""
