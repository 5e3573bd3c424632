"""Batch prediction: chunked inference, workers and the resumable result directory."""
