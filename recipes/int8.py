"""Makes the bundled encoder's int8 copy: `python -m recipes.int8`. Run it when that or its conversion changes."""

import shutil

from s2bt.inference import lite
from s2bt.models.folder import load_model

if __name__ == "__main__":
    model = load_model()
    if not (parts := lite.convert_encoder(model)):
        raise SystemExit("The copy does not agree with the encoder.")
    shutil.rmtree(lite.SHIPPED, ignore_errors=True)
    lite.SHIPPED.mkdir()
    for path, content in zip(lite.shipped_files(model), parts, strict=True):
        path.write_bytes(content)
    print(f"Median cosine with float32: {lite.agreement(model, parts):.3f}")
