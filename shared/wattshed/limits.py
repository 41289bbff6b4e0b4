"""Bounds on what users send. docs/limits.md lists them."""

NAME_BYTES = 512
TEXT_CHARACTERS = 2_000
QUANTITY_CHARACTERS = 100
LABELS = 256
FEEDS = 8  # PDUs of one node
REPLICAS = 4_096
SHARDS = 4_096
SHARDS_IN_ALL = 8_192
GROUPS = 64  # of a gang
MODELS = 64
AGENTS = 256
CARDS = 256  # of one node, MIG slices included
CARD_SHARES = 100
CPUS = 100_000
BYTES = 1 << 56
WATTS = 10**10
SECONDS = 10 * 365 * 86_400
YEARS = (1971, 9998)  # of a hold; msgpack cannot read back every time that it writes
PAGE = 1_000
HOLDS_ON_A_DOMAIN = 100  # they are listed with it, in one message
METERS = 100_000
METERS_OF_A_DOMAIN = 64
NODES = 100_000

FILE_BYTES = 64 << 20
FILE_VALUES = 3_500_000  # keys and values, or a sheet's cells
FILE_MAPPINGS = 400_000
FILE_CARDS = 1_000_000  # `count` makes many cards of few words
SHEET_LINES = 250_000
SHEET_COLUMNS = 500  # with a heading
NESTING = 32
YAML_VALUES = 2_000_000
YAML_ALIASED_VALUES = 2_000_000  # how many values a file's aliases may expand to
TOML_VALUES = 1_250_000
TOML_CHARACTERS = 10_000_000
TOML_KEY_PARTS = 8
