UPDATE shipments SET stage = 'packed' WHERE order_no = 'A-1';
