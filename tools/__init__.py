"""The commands: one thin script each. Installed as `fsda_tools`."""
