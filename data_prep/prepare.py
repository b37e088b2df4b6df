"""Turn named triples into Parquet shards and vocabularies: python data_prep/prepare.py PATH --out DIR"""

from dist_swsp.cli import prepare

if __name__ == "__main__":
    prepare()
