// Reads the JSON of a file's record, and writes that of a description. A board has no library for it.
#pragma once

#include "basics.hpp"

#include <cmath>
#include <cstdio>
#include <locale>

namespace armconv {

struct Json {
    // Of a string, or of a number or a word as it is written.
    std::string text;
    bool isString = false;
    // Of an object or an array. An array has no keys.
    std::vector<std::string> keys;
    std::vector<Json> items;

    bool IsNull() const { return !isString && text == "null"; }

    // Null if it lacks the key.
    const Json& operator[](const std::string& key) const {
        static const Json null{"null", false, {}, {}};
        for (size_t index = 0; index < keys.size(); ++index)
            if (keys[index] == key) return items[index];
        return null;
    }

    double Number() const {
        if (text == "true" || text == "false") return text == "true";
        if (text == "NaN") return NAN;
        if (text == "Infinity" || text == "-Infinity") return text[0] == '-' ? -INFINITY : INFINITY;
        // The application's locale may have a decimal comma.
        std::istringstream stream(text);
        stream.imbue(std::locale::classic());
        double number;
        if (isString || !(stream >> number)) throw Damaged();
        return number;
    }

    static Error Damaged() { return Error(ARMCONV_REFUSED, "armconv's record at the end of the file is damaged"); }
};

class JsonReader {
public:
    explicit JsonReader(std::string_view text) : m_Rest(text) {}

    Json Read(int depth = 0) {
        if (depth > kDeepest) throw Json::Damaged();
        Json value;
        if (Take('{')) {
            while (!Take('}')) {
                if (!value.keys.empty()) Expect(',');
                Expect('"');
                value.keys.push_back(ReadString());
                Expect(':');
                value.items.push_back(Read(depth + 1));
            }
        } else if (Take('[')) {
            while (!Take(']')) {
                if (!value.items.empty()) Expect(',');
                value.items.push_back(Read(depth + 1));
            }
        } else if (Take('"')) {
            value.isString = true;
            value.text = ReadString();
        } else {
            value.text = m_Rest.substr(0, m_Rest.find_first_of(",]} \t\r\n"));
            if (value.text.empty()) throw Json::Damaged();
            m_Rest.remove_prefix(value.text.size());
        }
        return value;
    }

private:
    static constexpr int kDeepest = 100;

    char Next() {
        if (m_Rest.empty()) throw Json::Damaged();
        const char letter = m_Rest.front();
        m_Rest.remove_prefix(1);
        return letter;
    }

    bool Take(char mark) {
        m_Rest.remove_prefix(std::min(m_Rest.find_first_not_of(" \t\r\n"), m_Rest.size()));
        return !m_Rest.empty() && m_Rest.front() == mark && Next();
    }

    void Expect(char mark) {
        if (!Take(mark)) throw Json::Damaged();
    }

    // From after the opening quote.
    std::string ReadString() {
        constexpr std::string_view escaped = "bfnrt", meant = "\b\f\n\r\t";
        std::string text;
        for (char letter; (letter = Next()) != '"';) {
            if (letter != '\\') text += letter;
            else if ((letter = Next()) == 'u') text += Utf8(ReadCodePoint());
            else if (const size_t index = escaped.find(letter); index != escaped.npos) text += meant[index];
            else text += letter;
        }
        return text;
    }

    uint32_t ReadCodePoint() {
        const uint32_t first = ReadHex();
        const bool isPair = (first & 0xFC00) == 0xD800 && m_Rest.substr(0, 2) == "\\u";
        if (!isPair) return first;
        m_Rest.remove_prefix(2);
        return 0x10000 + ((first & 0x3FF) << 10) + (ReadHex() & 0x3FF);
    }

    uint32_t ReadHex() {
        const char digits[] = {Next(), Next(), Next(), Next(), 0};
        return std::strtoul(digits, nullptr, 16);
    }

    static std::string Utf8(uint32_t code) {
        if (code < 0x80) return std::string(1, char(code));
        const int following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
        std::string bytes(1, char(0xFF80 >> following | code >> 6 * following));
        for (int left = following - 1; left >= 0; --left) bytes += char(0x80 | (code >> 6 * left & 0x3F));
        return bytes;
    }

    std::string_view m_Rest;
};

inline std::string JsonString(const std::string& text) {
    std::string quoted = "\"";
    for (const unsigned char letter : text) {
        char escape[7];
        std::snprintf(escape, sizeof escape, "\\u%04x", letter);
        if (letter < ' ' || letter == '"' || letter == '\\') quoted += escape;
        else quoted += char(letter);
    }
    return quoted + '"';
}

inline std::string JsonNumber(double number) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    text.precision(17);
    text << number;
    return text.str();
}

inline std::string JsonBoolean(bool truth) { return truth ? "true" : "false"; }

// The items and the values are JSON already.
inline std::string JsonArray(const std::vector<std::string>& items) { return "[" + Join(items, ",") + "]"; }

inline std::string JsonObject(const std::vector<std::pair<std::string, std::string>>& members) {
    std::vector<std::string> items;
    for (const auto& [key, value] : members) items.push_back(JsonString(key) + ":" + value);
    return "{" + Join(items, ",") + "}";
}

}  // namespace armconv
