"""The trained model: prediction, and the records that its file stores."""
