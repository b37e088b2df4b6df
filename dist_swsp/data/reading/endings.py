"""Lists what the endings of file names stand for. All are in lower case."""

CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".lz4": "lz4"}
PARQUET_CODECS = ".gzip", ".snappy", ".zstd", ".brotli"  # as in table.parquet.gzip, which is a plain Parquet file
SHORT_FORMS = {".tgz": ".tar.gz", ".tbz2": ".tar.bz2", ".txz": ".tar.xz", ".pq": ".parquet", ".ndjson": ".jsonl"}
ARCHIVES = ".zip", ".tar"
TEXT = ".txt", ".tsv", ".csv", ".dat", ".data", ".tab", ".edgelist", ".edges", ".adjlist", ".inter"

# What a file is that cannot be read, and what to do about it.
UNREADABLE = {
    ending: explanation
    for endings, explanation in {
        ".xls .xlsb .xlsm .ods .numbers": "a kind of workbook that cannot be read. Save it as .xlsx or .csv",
        ".json": "JSON. If it has one object a line, change its ending to .jsonl. If not, save it so, or as .csv",
        ".7z .rar": "a kind of archive that cannot be read. Unpack it first",
        ".zip .tar": "an archive, which cannot be read here. Unpack it first",
        ".rdf .owl .jsonld .trig .n3": "a form of RDF that cannot be read. Save it as Turtle (.ttl) or N-Triples (.nt)",
        ".pkl .pickle": "a pickle, which is never read because it can run code. Save its table as .parquet or .csv",
        ".feather .arrow .orc .avro .h5 .npz .mat": "in a format that cannot be read. Save it as .parquet or .csv",
    }.items()
    for ending in endings.split()
}

# The names of files that come with data and are not data themselves.
NOT_DATA = (
    r"(.*[\W_])?(read_?me|licen[cs]e|copying)(\.(txt|md))?|(readme|licen[cs]e)[\W_].*\.txt"
    r"|(citation|changelog|notice|authors|(md5|sha\d+)sums?)(\.txt)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|rst|pdf|html?|docx?|bib|cff|png|jpe?g|svg|py|sh|pl|ipynb|ya?ml|log|crc|md5|sha\d+)"
)
