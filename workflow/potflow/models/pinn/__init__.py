"""Turns a model folder that PiNN wrote into a potflow model. PiNN itself is not needed."""
