//! Tests that drive real outside programs. Only the model is scripted.
