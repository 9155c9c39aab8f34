"""Model families: what each kind of model is fed, and when it has ended."""
