"""What the user brings beside a model: plugins, changes to its inputs and outputs, and samples."""
