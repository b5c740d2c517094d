<?php
// Counts this visit on the primary, and shows the counts that the replica has so far.
declare(strict_types=1);

const NO_SUCH_TABLE = 1146;

function connect(string $server): mysqli
{
    return new mysqli(getenv($server), getenv('DB_USER'), getenv('DB_PASSWORD'), getenv('DB_NAME'));
}

/** Runs $query, or $otherwise before the first visit has made the table. */
function withTable(callable $query, callable $otherwise): mixed
{
    try {
        return $query();
    } catch (mysqli_sql_exception $e) {
        return $e->getCode() === NO_SUCH_TABLE ? $otherwise() : throw $e;
    }
}

$primary = connect('DB_PRIMARY');
$count = fn () => $primary->execute_query('INSERT INTO visits VALUES (?, 1) ON DUPLICATE KEY UPDATE count = count + 1', [gethostname()]);
withTable($count, function () use ($primary, $count) {
    $primary->query('CREATE TABLE IF NOT EXISTS visits (server VARCHAR(64) PRIMARY KEY, count BIGINT NOT NULL)');
    $count();
});

$replica = connect('DB_REPLICA');
$rows = withTable(fn () => $replica->query('SELECT server, count FROM visits ORDER BY server')->fetch_all(), fn () => []);

header('Content-Type: application/json');
echo json_encode([
    'server' => gethostname(),
    'read_from' => $replica->query('SELECT @@hostname')->fetch_column(),
    'visits' => (object) array_map('intval', array_column($rows, 1, 0)),
]), "\n";
