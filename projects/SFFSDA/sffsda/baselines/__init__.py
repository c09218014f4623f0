"""What the factory is compared with. Those that train do so by the factory's own fine-tuning."""
