import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs Apache's client for the Go tests, on kafka-clients 2.4 and later. Its argument is a broker's address.
 *
 * <p>Each line of input is a command, with tabs between the fields, and each answer ends with the line "ok".
 * A record is a key, a value and the names and values of its headers, each in hex or "null". Keys pass
 * through Java's strings, as an application's do.
 *
 * <pre>
 * open PRODUCER SETTING=VALUE...
 * send PRODUCER TOPIC RECORD...
 * flush|begin|commit|abort|close PRODUCER
 * read TOPIC COUNT     waits for COUNT committed records, and prints each after its partition
 * </pre>
 */
public class Client {
    private final String broker;
    private final Map<String, KafkaProducer<String, byte[]>> producers = new HashMap<>();
    private final List<Future<?>> sent = new ArrayList<>();

    private Client(String broker) {
        this.broker = broker;
    }

    public static void main(String[] args) throws Exception {
        var client = new Client(args[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var fields = List.of(line.split("\t", -1));
            client.run(fields.get(0), fields.get(1), fields.subList(2, fields.size()));
            System.out.println("ok");
        }
    }

    private void run(String command, String name, List<String> args) throws Exception {
        var producer = producers.get(name);
        switch (command) {
            case "open" -> producers.put(name, open(args));
            case "send" -> sent.add(producer.send(parse(args)));
            case "flush" -> flush(producer);
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "close" -> producers.remove(name).close();
            case "read" -> read(name, Integer.parseInt(args.get(0)));
            default -> throw new IllegalArgumentException(command);
        }
    }

    private KafkaProducer<String, byte[]> open(List<String> settings) {
        // With a long linger, all that is sent before a flush shares a batch.
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", broker, "acks", "all", "linger.ms", 10_000, "batch.size", 512 << 10));
        for (var setting : settings) {
            var parts = setting.split("=", 2);
            config.put(parts[0], parts[1]);
        }
        var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteArraySerializer());
        if (config.containsKey("transactional.id")) {
            producer.initTransactions();
        }
        return producer;
    }

    private void flush(KafkaProducer<String, byte[]> producer) throws Exception {
        producer.flush();
        for (var result : sent) {
            result.get();
        }
        sent.clear();
    }

    private void read(String topic, int count) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", broker, "isolation.level", "read_committed", "auto.offset.reset", "earliest",
                "fetch.max.wait.ms", 50);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList());
            var giveUp = Instant.now().plusSeconds(90);
            while (count > 0 && Instant.now().isBefore(giveUp)) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var fields = new ArrayList<>(List.of("" + record.partition(), hex(record.key()), hex(record.value())));
                    record.headers().forEach(h -> fields.addAll(List.of(hex(h.key()), hex(h.value()))));
                    System.out.println(String.join("\t", fields));
                    count--;
                }
            }
        }
    }

    private static ProducerRecord<String, byte[]> parse(List<String> fields) {
        var record = new ProducerRecord<>(fields.get(0), text(fields.get(1)), bytes(fields.get(2)));
        for (int i = 3; i < fields.size(); i += 2) {
            record.headers().add(text(fields.get(i)), bytes(fields.get(i + 1)));
        }
        return record;
    }

    private static byte[] bytes(String field) {
        return field.equals("null") ? null : HexFormat.of().parseHex(field);
    }

    private static String text(String field) {
        return field.equals("null") ? null : new String(bytes(field), UTF_8);
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? "null" : HexFormat.of().formatHex(bytes);
    }

    private static String hex(String text) {
        return text == null ? "null" : hex(text.getBytes(UTF_8));
    }
}
