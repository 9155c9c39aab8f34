-- Names the least busy live replica other than the one in the header `tritone-avoid`.
-- If there is none, HAProxy balances as usual.
core.register_fetches("another_replica", function(txn)
    local avoided, best, fewest = txn.f:req_hdr("tritone-avoid"), "", math.huge
    for name in pairs(core.backends.tritons.servers) do
        if name ~= avoided and txn.sf:srv_is_up(name) == "1" then
            local calls = txn.f:srv_conn(name) + math.random() -- The fraction breaks ties evenly.
            if calls < fewest then
                best, fewest = name, calls
            end
        end
    end
    return best
end)
