"""Every source of pixels as a Scene: named bands, reflectance, validity and a grid."""
