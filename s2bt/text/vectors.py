"""Texts as unit vectors: from a pretrained sentence encoder, or from Doc2Vec fitted to the texts themselves."""

import functools
import importlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2bt import progress
from s2bt.errors import S2btError
from s2bt.hub import download

MINILM = "Xenova/all-MiniLM-L6-v2"
DOC2VEC_WIDTH = 300


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise S2btError(f"Text models need {name}. Run: pip install '.[text]' in a clone of s2bt.") from None


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)).astype(np.float32)


@functools.cache
def _minilm() -> tuple[Any, Any]:
    runtime, tokenizers = _library("onnxruntime"), _library("tokenizers")
    runtime.disable_telemetry_events()
    runtime.set_default_logger_severity(3)
    tokenizer = tokenizers.Tokenizer.from_file(str(download(MINILM, "tokenizer.json"))).compile()
    return tokenizer, runtime.InferenceSession(download(MINILM, "onnx/model.onnx"), providers=["CPUExecutionProvider"])


def sentence_vectors(texts: Sequence[str]) -> np.ndarray:
    """MiniLM's, of each text's first 128 tokens, which is where its tokenizer cuts and pads."""
    tokenizer, session = _minilm()
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    found: dict[str, np.ndarray] = {}
    for start in progress.bar(range(0, len(distinct), 64), "Texts", unit="batch"):
        batch = distinct[start : start + 64]
        tokens = tokenizer.encode_batch(batch)
        ids, mask = np.array([t.ids for t in tokens], np.int64), np.array([t.attention_mask for t in tokens], np.int64)
        ids, mask = (array[:, : mask.sum(axis=1).max()] for array in (ids, mask))
        hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        found |= dict(zip(batch, unit((hidden * mask[..., None]).sum(axis=1)), strict=True))
    return np.array([found[text] for text in texts])


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.casefold())


def doc2vec(texts: Sequence[str], seed: int) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
    """Each text's vector, the vocabulary, and for each word the mean vector of the texts that use it."""
    models = _library("gensim.models.doc2vec")
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    documents = [models.TaggedDocument(words_of(text), [number]) for text, number in numbers.items()]
    words = sum(len(document.words) for document in documents)
    if not words:
        raise S2btError("The texts hold no words. Check the column of texts.")
    model = models.Doc2Vec(
        documents, vector_size=DOC2VEC_WIDTH, dm=0, min_count=1, max_final_vocab=100_000,
        epochs=int(np.clip(2e6 // words, 5, 400)), seed=seed, workers=1,
    )  # fmt: skip
    vectors = unit(model.dv.vectors - model.dv.vectors.mean(axis=0))  # What all texts share says nothing of an image.
    known = model.wv.key_to_index
    sums, counts = np.zeros((len(known), DOC2VEC_WIDTH), np.float32), np.zeros((len(known), 1), np.float32)
    for document, vector in zip(documents, vectors, strict=True):
        used = [known[word] for word in set(document.words) if word in known]
        sums[used] += vector
        counts[used] += 1
    return vectors[[numbers[text] for text in texts]], tuple(model.wv.index_to_key), sums / counts


def word_mean(text: str, vocabulary: Sequence[str], vectors: np.ndarray) -> np.ndarray:
    known = [vocabulary.index(word) for word in words_of(text) if word in vocabulary]
    if not known:
        raise S2btError("None of those words was in the texts that this Doc2Vec model learned from. Try others.")
    return unit(vectors[known].mean(axis=0))
