INSERT INTO morhub_staging (type, native_id, changes, expect)
SELECT 'order', id, '{"stage": "packed"}', '{"stage": "paid"}' FROM shipments WHERE order_no = 'A-1';
