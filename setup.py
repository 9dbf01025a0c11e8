"""Build entry point; the metadata is in setup.cfg."""

from setuptools import find_packages, setup

# configs/ stays at the top of the checkout and is installed as s2bt/configs.
setup(
    packages=[*find_packages(include=["s2bt*", "data_prep*"]), "s2bt.configs"],
    package_dir={"s2bt.configs": "configs"},
)
