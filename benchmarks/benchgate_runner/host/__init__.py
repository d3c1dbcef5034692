"""The target machine: its devices, configuration, sensors and GPU locks."""
