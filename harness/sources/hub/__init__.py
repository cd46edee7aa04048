"""Cases built from Hugging Face models. No library is imported before it is needed."""
