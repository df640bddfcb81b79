#!/bin/sh
# A day in a small warehouse.
set -eu

example=$(cd "$(dirname "$0")" && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

cp "$example/morhub.toml" .
sqlite3 shop.db 'CREATE TABLE products (id INTEGER PRIMARY KEY, sku TEXT, on_hand INTEGER)'
sqlite3 till.db 'CREATE TABLE articles (no INTEGER PRIMARY KEY, code TEXT, qty INTEGER)'
morhub submit "$example/catalogue.jsonl" >/dev/null
morhub sync

echo "== of 10 lamps, the shop sells 3 and the till 2"
sqlite3 shop.db 'UPDATE products SET on_hand = on_hand - 3'
sqlite3 till.db 'UPDATE articles SET qty = qty - 2'
morhub sync

echo "== the depot reserves and sells 2 more, reserves 1, and packs a unit"
morhub submit "$example/day.jsonl"
morhub sync
morhub get item depot:lamp
morhub history unit depot:u1

echo "== the lamp's attributes"
morhub get item depot:lamp --tree
echo "shop: $(sqlite3 shop.db 'SELECT on_hand FROM products'), till: $(sqlite3 till.db 'SELECT qty FROM articles')"
