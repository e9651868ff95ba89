from firebrick.storage.rocks import RocksStore


async def test_a_reopened_folder_keeps_our_options(tmp_path):
    capacities = []
    for _ in range(2):
        store = RocksStore(tmp_path)
        capacities.append(store._db.property_int_value("rocksdb.block-cache-capacity"))
        await store.close()
    assert capacities[0] == capacities[1]
