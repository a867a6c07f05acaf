"""The driver of `preprocess`: it makes the stored files, checks them, and puts them in place."""
