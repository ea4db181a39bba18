"""The commands that examine an installation (`doctor`) and a model (`check`)."""
