"""Published models from Hugging Face, downloaded once."""

from pathlib import Path

from s2bt.errors import S2btError


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # The hub client raises its HTTP library's errors as well as its own.
        raise S2btError(
            f"Cannot download {file} from huggingface.co/{repository} ({type(error).__name__}). "
            "Check the network, or copy the Hugging Face cache from a machine that has it."
        ) from None
