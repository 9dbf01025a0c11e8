"""A class for every pixel: land cover, mangroves and floods."""
