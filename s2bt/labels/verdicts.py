FILE = "review.sqlite"
