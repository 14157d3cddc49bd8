"""Write rows where Hugging Face's `datasets` looks when it is offline. Inspect's interpreter runs this file."""

import json
import sys
import tempfile
from pathlib import Path

import datasets
from datasets.naming import camelcase_to_snakecase
from datasets.packaged_modules.json.json import Json


def seed(path, splits, name="default", **options):
    owner, title = path.split("/")
    config = datasets.BuilderConfig(name).create_config_id(options)
    place = Path(datasets.config.HF_DATASETS_CACHE, f"{owner}___{camelcase_to_snakecase(title)}", config, "0.0.0/local")
    with tempfile.TemporaryDirectory() as folder:
        files = {split: f"{folder}/{split}.jsonl" for split in splits}
        for split, rows in splits.items():
            Path(files[split]).write_text("\n".join(map(json.dumps, rows)))
        builder = Json(dataset_name=title, config_name=name, data_files=files, cache_dir=folder)
        builder.download_and_prepare(str(place))


if __name__ == "__main__":
    for dataset in json.load(sys.stdin):
        seed(**dataset)
