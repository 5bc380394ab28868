"""What belongs to the process: workers, progress, devices and memory."""
