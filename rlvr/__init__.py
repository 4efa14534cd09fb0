"""Reinforcement learning with verifiable rewards, and a lift you can believe."""
