"""A model as a TensorFlow SavedModel, which needs nothing of potflow."""
