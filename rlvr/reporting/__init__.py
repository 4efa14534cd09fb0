"""Terminal and HTML views of saved results. They compute no figure of their own."""
