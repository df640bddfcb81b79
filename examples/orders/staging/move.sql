INSERT INTO morhub_staging (type, native_id, changes)
SELECT 'order', id, '{"address": "2 New Street"}' FROM orders WHERE number = 'A-1';
