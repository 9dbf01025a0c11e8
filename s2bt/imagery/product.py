"""The metadata that ESA and AWS put beside band files."""

import dataclasses
from collections.abc import Mapping
from xml.etree import ElementTree

from s2bt import bands
from s2bt.errors import S2btError
from s2bt.imagery import names
from s2bt.imagery.source import Declared

FILES = (
    "mtd_msil1c.xml",
    "mtd_msil2a.xml",
    "mtd_tl.xml",
    "metadata.xml",
    "granule_metadata.xml",
    "product_metadata.xml",
)
MAX_BYTES = 32 << 20


def read_metadata(documents: Mapping[str, bytes]) -> tuple[str, names.Facts, Declared | None]:
    """The product's name, facts and radiometry, from product or tile XML whatever its file name."""
    texts: dict[str, str] = {}
    offsets: dict[str, float] = {}
    for location, document in documents.items():
        try:
            for element in ElementTree.fromstring(document).iter():
                tag, text = element.tag.rpartition("}")[2].removeprefix("L2A_").removesuffix("_2A"), element.text or ""
                if tag in ("RADIO_ADD_OFFSET", "BOA_ADD_OFFSET"):
                    offsets[bands.ALL[int(element.attrib["band_id"])]] = float(text)
                elif tag in ("QUANTIFICATION_VALUE", "BOA_QUANTIFICATION_VALUE"):
                    texts["scale"] = str(float(text))
                else:
                    texts.setdefault(tag, text.strip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise S2btError(f"{location} is damaged ({error}). Download the product again.") from None
    product = texts.get("PRODUCT_URI", "").removesuffix(".SAFE")
    facts = names.facts_in([product, texts.get("PRODUCT_START_TIME", ""), texts.get("SENSING_TIME", "")])
    # A tile's identifier has the processing time, not the sensing time.
    facts = facts.otherwise(dataclasses.replace(names.facts_in([texts.get("TILE_ID", "")]), date=None, time=None))
    if "scale" not in texts:
        return product, facts, Declared.from_baseline(facts.baseline)
    return product, facts, Declared("the product XML", float(texts["scale"]), min(offsets.values(), default=0), offsets)
