"""The checks that try to explain a lift away. `evidence` measures, and `checks` judges what it found."""
